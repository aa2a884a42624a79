import os, json
T=dict(sketch_size=.55,sketch=.08,beta=.3,steps=2000,lr=.025,between=.12,ow=1.,fadepow=1.,side=32,sidepow=.25,ov=.5,kdiv=4.5,warm=30,relr=1.,gain=.8,top=1.5,env=.6,arc=0,i0=1.1,kpow=1.,depth=3,side1=256,side3=12,fill=.05,ovmax=4)
T.update(json.loads(os.environ.get("TUNE","{}")))
